from django.conf import settings
from django.db import models


class Order(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True)
    code = models.TextField(unique=True)
    amount = models.BigIntegerField(default=0)
    details = models.JSONField(default=dict)

    class Meta:
        indexes = [models.Index(fields=["amount"], name="by_amount")]
