import logging

from django.forms import model_to_dict, modelform_factory
from django.http import Http404, HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

from config.jobs import app
from fleet import JobNotFound, Unavailable
from shop import tasks
from shop.models import Order, Product

log = logging.getLogger(__name__)

OrderForm = modelform_factory(Order, fields=["product", "quantity", "email"])


@require_GET
def products(request: HttpRequest) -> JsonResponse:
    return JsonResponse({each.name: model_to_dict(each, ["cents", "stock"]) for each in Product.objects.order_by("pk")})


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    try:
        form.instance.place()
    except Unavailable as error:
        # The submit comes after the commit, so the order stands. After an error, the customer would order again.
        log.warning("order %s is left for fill_missed_orders: %s", form.instance.pk, error)
    return JsonResponse({"id": form.instance.pk}, status=202)


@require_GET
def order(request: HttpRequest, order_id: int) -> JsonResponse:
    return JsonResponse(model_to_dict(get_object_or_404(Order, pk=order_id), ["status", "is_confirmed"]))


@require_POST
def upload_prices(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"id": tasks.import_prices.submit(request.POST.get("csv", "")).id}, status=202)


@require_GET
def price_upload(request: HttpRequest, job_id: str) -> JsonResponse:
    try:
        info = app.job(job_id).info()
    except JobNotFound:
        raise Http404 from None
    if info.task != tasks.import_prices.name:
        raise Http404
    return JsonResponse({"state": info.state, "error": info.error and info.error.message})
