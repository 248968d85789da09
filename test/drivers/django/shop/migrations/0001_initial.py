from django.conf import settings
from django.db import migrations, models


def fill(apps, _):
    order = apps.get_model("shop", "Order")
    order.objects.bulk_create(order(code=f"old {i}", amount=i) for i in range(5))


class Migration(migrations.Migration):
    dependencies = [migrations.swappable_dependency(settings.AUTH_USER_MODEL)]
    operations = [
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("owner", models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True)),
                ("code", models.CharField(max_length=10)),
                ("amount", models.IntegerField(default=0)),
            ],
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
    atomic = False
