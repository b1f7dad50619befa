from django.db import models


class Brand(models.Model):
    name = models.TextField()


class Label(models.Model):
    name = models.TextField()


class Product(models.Model):
    name = models.TextField()
    price = models.IntegerField()
    brand = models.ForeignKey(Brand, models.CASCADE)
    labels = models.ManyToManyField(Label)


class Review(models.Model):
    stars = models.IntegerField()
    product = models.ForeignKey(Product, models.SET_NULL, null=True)
