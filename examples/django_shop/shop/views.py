"""A shop that tells its customers of their orders by webhook."""

from django.contrib.auth import login
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import UserCreationForm
from django.db import transaction
from django.db.models import Sum
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from shop.models import Order
from webhookd.django import outbox

PRICES = {"teapot": 30, "samovar": 5000}
CREDIT_LIMIT = 1000


@login_required
def home(request: HttpRequest) -> HttpResponse:
    orders = Order.objects.filter(customer=request.user)
    context = {"customer": request.user, "orders": orders, "prices": PRICES, "credit_limit": CREDIT_LIMIT}
    return render(request, "home.html", context | {"refused": "refused" in request.GET})


@require_POST
@login_required
@transaction.atomic
def place_order(request: HttpRequest, item: str) -> HttpResponse:
    if item not in PRICES:
        raise Http404("The shop has no such item.")
    order = Order.objects.create(customer=request.user, item=item, price=PRICES[item])
    event = {"id": order.pk, "item": order.item, "price": order.price}
    outbox.emit("order.placed", event, tenant=request.user.pk, session_id=order.pk)

    if Order.objects.filter(customer=request.user).aggregate(owed=Sum("price"))["owed"] > CREDIT_LIMIT:
        transaction.set_rollback(True)  # The event goes with the order, so no webhook is sent.
        return redirect("/?refused")
    return redirect("home")


@require_POST
@login_required
@transaction.atomic
def cancel_order(request: HttpRequest, id: int) -> HttpResponse:
    get_object_or_404(Order, pk=id, customer=request.user).delete()
    # With the same `session_id`, this never arrives before `order.placed`.
    outbox.emit("order.cancelled", {"id": id}, tenant=request.user.pk, session_id=id)
    return redirect("home")


@require_POST
def sign_up(request: HttpRequest) -> HttpResponse:
    name, password = request.POST.get("username"), request.POST.get("password")
    form = UserCreationForm({"username": name, "password1": password, "password2": password})
    if not form.is_valid():
        return render(request, "login.html", {"form": form}, status=400)
    login(request, form.save())
    return redirect("home")
