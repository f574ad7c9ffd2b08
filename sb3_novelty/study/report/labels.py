"""What the report calls its agents and envs."""

from sb3_novelty.common.settings import nearest
from sb3_novelty.study.report.comparison import suite_keys
from sb3_novelty.study.report.results import Result


class Labels:
    """:param words: The user's ``name=text`` words."""

    def __init__(self, results: list[Result], words: list[str]) -> None:
        self.protocols = {text: f"P{order}" for order, text in enumerate(sorted({run.protocol for run in results}), 1)}
        self._suites = suite_keys(results)
        # A grid's agents have = in their names, so the longest name that fits is the one that is meant.
        names = sorted({name for run in results for name in (run.agent, run.game)}, key=len, reverse=True)
        self._texts = {}
        for word in words:
            if (name := next((name for name in names if word.lower().startswith(f"{name.lower()}=")), None)) is None:
                hint = nearest(word.rpartition("=")[0] or word, names)
                raise ValueError(f"--label takes NAME=TEXT for an agent or an env, not {word!r}. {hint}")
            self._texts[name] = word[len(name) + 1 :]
        if len({self.env(name) for name in names}) < len(names):
            raise ValueError("--label gives two agents or envs the same name. Give each its own.")

    def env(self, name: str) -> str:
        return self._texts.get(name, name)

    def agent(self, name: str, protocol: str | None) -> str:
        """With its protocol, if there are several whose scores may not be pooled."""
        marked = protocol is not None and self._suites[protocol] is not None and len({*self._suites.values()}) > 1
        return self._texts.get(name, name) + (f" [{self.protocols[str(protocol)]}]" if marked else "")
