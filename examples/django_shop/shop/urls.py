from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from django.views.generic import TemplateView

from shop import views
from webhookd.django import portal

urlpatterns = [
    path("", views.home, name="home"),
    path("orders/<item>", views.place_order, name="order"),
    path("orders/<int:id>/cancel", views.cancel_order, name="cancel"),
    path("webhooks/", portal(tenant=lambda request: request.user.pk)),  # Signed out, that is None: a 403.
    path("login", LoginView.as_view(template_name="login.html"), name="login"),
    path("signup", views.sign_up, name="signup"),
    path("logout", LogoutView.as_view(), name="logout"),
    path("look.css", TemplateView.as_view(template_name="look.css", content_type="text/css")),
]
