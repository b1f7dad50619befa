"""An ORM entity that a dependency gives is part of a route's key."""

from typing import Annotated

from asgi import Client, is_hit
from fastapi import Depends, FastAPI, Header
from sqlalchemy.orm import DeclarativeBase, Mapped, make_transient_to_detached, mapped_column

from herdgate.fastapi import cached_route


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(primary_key=True)
    plan: Mapped[str]


def sign_in(id: Annotated[int, Header()], plan: Annotated[str, Header()]):
    account = Account(id=id, plan=plan)
    make_transient_to_detached(account)
    return account


def test_its_row_and_its_loaded_fields_choose_the_response(connect):
    app = FastAPI()

    @app.get("/")
    @cached_route(connect(), public=True)
    async def page(account: Annotated[Account, Depends(sign_in)]):
        return f"{account.id} {account.plan}"

    for id, plan in ("1", "free"), ("2", "free"), ("1", "paid"):
        first, second = (Client(app).get(headers={"id": id, "plan": plan}) for _ in range(2))
        assert first.json() == second.json() == f"{id} {plan}"
        assert is_hit(second)
