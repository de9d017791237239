"""Attributes that `Method` had in earlier releases, and that programs and plugins may still use."""

from typing import Any


class EarlierAttributes:
    passes: Any = None  # a method stated them; a run now counts them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "standalone" in vars(cls):
            cls.exported_networks = vars(cls)["standalone"]  # type: ignore[attr-defined]

    def guarded_step(self: Any, images: Any) -> Any:
        return self.step(images)

    def standalone(self: Any, images: Any) -> Any:
        """An override of this method calls it through `super()`, and must not get itself back."""
        defined = [vars(kind) for kind in type(self).__mro__ if "standalone" not in vars(kind)]
        return next(own["exported_networks"] for own in defined if "exported_networks" in own)(self, images)
