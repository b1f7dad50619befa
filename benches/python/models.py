"""pydantic models, as a value and as an argument."""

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


class Query(BaseModel, frozen=True):
    id: int
    locale: str = "en"
    limit: int = 20
