"""Copy the notebooks into a folder of your own."""

import filecmp
import shlex
import shutil
from pathlib import Path
from typing import Any

from interp.cli.command import Argv, Command
from interp.common.files import PathLike, replacing, visible
from interp.common.options import Options, option

_INSTALLED = Path(__file__).with_name("notebook_files")
_SOURCE = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[1] / "notebooks"


class NotebookOptions(Options):
    positional = ("folder",)

    folder: PathLike = option(
        ..., "where they go; no file there is replaced", {"name": "folder", "metavar": "DIR"}
    )


def main(argv: Argv = None) -> int:
    command = Command("notebooks", __doc__, ["my-notebooks"], NotebookOptions, figures=())
    return command.run(argv, function=_Copies)


class _Copies:
    def __init__(self, options: NotebookOptions) -> None:
        self.folder = Path(options.folder).expanduser()
        self.written: list[str] = []
        self.kept: list[str] = []
        for source in (file for file in visible(_SOURCE) if file.suffix in (".ipynb", ".png")):
            name = source.relative_to(_SOURCE).as_posix()
            if not (target := self.folder / name).exists():
                with replacing(target) as scratch:
                    shutil.copyfile(source, scratch)
                self.written.append(name)
            elif not filecmp.cmp(source, target, shallow=False):
                self.kept.append(name)

    def to_dict(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "written": self.written, "kept": self.kept}

    def __str__(self) -> str:
        count = sum(name.endswith(".ipynb") for name in self.written)
        lines = [f"Wrote {count} notebook(s) to {self.folder}."]
        lines += [f"Kept your {name}, which differs: delete it to get ours." for name in self.kept]
        opening = f"jupyter lab {shlex.quote(str(self.folder))}"
        return "\n".join([*lines, f"With the extra [lab] installed, run: {opening}"])


if __name__ == "__main__":
    raise SystemExit(main())
