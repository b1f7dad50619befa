"""Classes, as values and as an argument."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from pydantic import BaseModel


class Maker(BaseModel):
    name: str
    country: str
    founded: int


class Variant(BaseModel):
    sku: str
    colour: str
    stock: int
    size: dict[str, float]


class Product(BaseModel):
    id: str
    name: str
    price: float
    available: bool
    description: str
    labels: list[str]
    maker: Maker
    variants: list[Variant]


@dataclass
class Order:
    id: UUID
    customer: str
    total: Decimal
    placed: datetime

    @classmethod
    def of(cls, number, customer, total, placed):
        return cls(UUID(int=number), customer, Decimal(total), datetime.fromisoformat(placed))


class Query(BaseModel, frozen=True):
    id: int
    locale: str = "en"
    limit: int = 20
