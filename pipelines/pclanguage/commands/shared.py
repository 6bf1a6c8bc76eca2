"""Options that mean the same in every command of `pccore language`."""

from typing import Annotated

from typer import Option

DType = Annotated[
    str | None, Option(metavar="NAME", help="The language model's numbers: float32 (default), bfloat16 or float16.")
]
