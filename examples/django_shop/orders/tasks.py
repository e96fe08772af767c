from duetime.django import app
from orders.models import Order


@app.task
def receipt(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(has_receipt=True)


@app.task
async def remind(order_id: int) -> None:
    await Order.objects.filter(pk=order_id).aupdate(was_reminded=True)
