from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0002_widen")]
    operations = [AddIndexConcurrently("Order", models.Index(fields=["amount"], name="by_amount"))]
    atomic = False
