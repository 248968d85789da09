from django.db import migrations, models


def double(apps, _):
    for order in apps.get_model("shop", "Order").objects.iterator(chunk_size=2):
        order.amount *= 2
        order.save()


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [
        migrations.AlterField("Order", "code", models.TextField(unique=True)),
        migrations.AlterField("Order", "amount", models.BigIntegerField(default=0)),
        migrations.AddField("Order", "details", models.JSONField(default=dict)),
        migrations.RunPython(double, migrations.RunPython.noop),
    ]
