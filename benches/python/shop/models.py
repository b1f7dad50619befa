from datetime import datetime, timezone
from decimal import Decimal

from django.db import models


class Product(models.Model):
    id = models.CharField(primary_key=True, max_length=40)
    name = models.CharField(max_length=200)
    price = models.DecimalField(max_digits=10, decimal_places=2)
    available = models.BooleanField()
    description = models.TextField()
    changed = models.DateTimeField()
    labels = models.JSONField()
    maker = models.JSONField()
    variants = models.JSONField()

    @classmethod
    def loaded(cls, key, fields):
        """An instance as a query gives it."""
        row = fields | {"id": key, "price": Decimal(str(fields["price"]))}
        row["changed"] = datetime(2024, 2, 29, 12, tzinfo=timezone.utc)
        names = [field.attname for field in cls._meta.concrete_fields]
        return cls.from_db("default", names, [row[name] for name in names])

    def __iter__(self):
        return ((field.attname, getattr(self, field.attname)) for field in self._meta.fields)

    def __eq__(self, other):
        """By every field, so that a wrong value is noticed."""
        return type(self) is type(other) and dict(self) == dict(other)
