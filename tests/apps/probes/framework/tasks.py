from django.tasks import task

from orders.models import Order


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
async def count_orders():
    return await Order.objects.acount()


@task
def decline():
    raise Declined("no funds\nat all") from KeyError("balance")


@task
def unstorable():
    return object()


@task(takes_context=True, backend="patient")
def second_time(context):
    if context.attempt == 1:
        raise Declined
    return context.task_result.id, context.task_result.status


@task(backend="inline")
def usually_inline():
    return "moved"
