from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = (migrations.swappable_dependency(settings.AUTH_USER_MODEL),)

    operations = (
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("customer", models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)),
                ("item", models.CharField(max_length=100)),
                ("price", models.IntegerField()),
            ],
        ),
    )
