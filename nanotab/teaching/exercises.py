"""Checks for exercises. A blank or wrong answer gets a message, and never stops the notebook."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Check:
    test: Callable[[Any], None]
    hint: str

    def __call__(self, answer: Any) -> None:
        print(self.verdict(answer))

    def verdict(self, answer: Any) -> str:
        try:
            if answer is None or answer is ...:
                raise NotImplementedError
            self.test(answer)
        except NotImplementedError:
            return "Not tried yet. Stuck? Print this check's .hint"
        except AssertionError as error:
            return f"Not yet: {error}\nHint: {self.hint}"
        except Exception as error:
            return f"Not yet: your answer raised {type(error).__name__}: {error}\nHint: {self.hint}"
        return "Correct."

    def verify(self, solution: Any, wrong: Any) -> None:
        """Tests the exercise itself: the solution passes, and a tempting wrong answer does not."""
        self.test(solution)
        if not self.verdict(wrong).startswith("Not yet"):
            raise AssertionError("The check lets a wrong answer through.")
        print("The solution passes its check.")


def exercise(hint: str) -> Callable[[Callable[[Any], None]], Check]:
    """Turns a function that asserts things about an answer into its check."""
    return lambda test: Check(test, hint)
