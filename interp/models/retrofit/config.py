"""What a retrofit adds, and to which model."""

from pydantic import field_validator

from interp.common.schema import Schema
from interp.errors import InterpError
from interp.models.pooling import Pooling

FORMAT = "phase-interp retrofit"
FORMAT_VERSION = 1


class RetrofitConfig(Schema):
    """``retrofit`` is the base model: a hub id or a folder. Every layer gets ``attention``."""

    retrofit: str
    attention: Pooling = Pooling()

    @field_validator("attention")
    @classmethod
    def _pools(cls, attention: Pooling) -> Pooling:
        if attention.memory == "full":
            raise ValueError("with memory full there is nothing to add: use the base model")
        return attention

    def unfit_base(self) -> InterpError:
        return InterpError(
            f"{self.retrofit} has sliding-window, recurrent or sparse layers: "
            "retrofit a model with full attention, such as Llama or Qwen"
        )
