from django.urls import path

from shop import views

urlpatterns = [
    path("products", views.products),
    path("orders", views.place_order),
    path("orders/<int:order_id>", views.order),
    path("prices", views.upload_prices),
    path("prices/<str:job_id>", views.price_upload),
]
