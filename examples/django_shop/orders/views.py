from django.db import transaction
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from orders.models import Order
from orders.tasks import receipt, remind


@require_POST
def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(email=request.POST["email"])
        transaction.on_commit(receipt.bind(order.pk).enqueue)
        transaction.on_commit(remind.using(delay="3d").bind(order.pk).enqueue)
    return JsonResponse({"id": order.pk}, status=201)
