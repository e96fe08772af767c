from django.tasks import task

from orders.models import Order


@task(priority=-10)
def audience(domain):
    return Order.objects.filter(email__endswith=f"@{domain}").count()
