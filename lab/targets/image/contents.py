"""Copy from a disk what makes a target: the kernel that it boots, its modules, and how it sets them up."""

from pathlib import Path

import msgspec

from lab.targets import bzimage, sysctl
from lab.targets.boot import system
from lab.targets.disk.span import Span, SpanFile, Unreadable
from lab.targets.disk.tree import Tree
from lab.targets.image import modprobe, module_files, parameters, services, setup, sysctls
from lab.targets.unpacking import Unpacker

_LIMIT_WARNINGS = 50


def extract(disk: Span, folder: Path, *, name: str) -> None:
    """`name` is what to call the image in an error."""
    tree, entry = system.find(disk)
    unpacker = Unpacker(folder, name)
    _copy(tree, entry.kernel, unpacker, "boot/vmlinuz")
    release = bzimage.release_of(folder / "boot/vmlinuz", name=f"{entry.kernel} in {name}")
    _copy(tree, f"/boot/config-{release}", unpacker, f"boot/config-{release}")
    modules = _copy_modules(tree, release, unpacker)

    warnings = [*entry.warnings]
    given = parameters.sort(entry, release, modules.is_network, warnings)
    lines = [*modprobe.lines_in(tree, warnings), *given.modprobe_lines]
    rules, module_settings = modprobe.rules(lines, modules, warnings)
    settings = sysctl.on_top(
        sysctls.from_lines(given.sysctl_lines, warnings), sysctls.from_files(tree, warnings)
    )
    scripts = services.unseen(tree, warnings)
    if len(warnings) > _LIMIT_WARNINGS:
        warnings[_LIMIT_WARNINGS:] = [f"and {len(warnings) - _LIMIT_WARNINGS} more warnings"]
    found = setup.ImageSetup(
        cmdline=tuple(given.applied),
        sysctls=settings,
        module_rules=rules,
        boot_settings=(*given.boot_settings, *module_settings, *scripts),
        warnings=tuple(warnings),
    )
    (folder / setup.FILE).write_bytes(msgspec.json.encode(found))


def _copy(tree: Tree, path: str, unpacker: Unpacker, name: str) -> bool:
    node = tree.file(path)
    if node:
        unpacker.add(name, node.size, SpanFile(Span(node.size, node.read)).read)
    return node is not None


def _copy_modules(tree: Tree, release: str, unpacker: Unpacker) -> modprobe.Inventory:
    places = [f"{lib}/modules/{release}" for lib in ("/lib", "/usr/lib")]
    folder = next(filter(tree.is_folder, places), places[0])
    for index in ("modules.builtin", "modules.dep", "config"):
        _copy(tree, f"{folder}/{index}", unpacker, f"lib/modules/{release}/{index}")
    files = [
        name
        for name in module_files.needed(tree, folder)
        if _copy(tree, f"{folder}/{name}", unpacker, f"lib/modules/{release}/{name}")
    ]
    others = tree.names(folder.rpartition("/")[0])
    if (
        others
        and release not in others
        and "CONFIG_MODULES is not" not in tree.text(f"/boot/config-{release}")
    ):
        raise Unreadable(f"boots {release}, but its modules belong to {', '.join(others[:8])}")
    return modprobe.Inventory(release, files, tree.text(f"{folder}/modules.builtin").split())
