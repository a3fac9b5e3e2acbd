"""Which of an image's modules a guest can need. The rest is most of a kernel's bytes, and is never read."""

import re

from lab.targets.disk.tree import Tree
from lab.targets.modules import MODULE_FILE

# The network stack, what it asks for by name, the devices of a guest, and whatever a vendor has added.
_USEFUL = re.compile(
    r"(?!kernel/)|kernel/(net/|lib/|crypto/|arch/x86/crypto/)"
    r"|kernel/drivers/(virtio/|char/virtio|net/[^/]+$|net/ethernet/intel/e1000)"
)


def needed(tree: Tree, folder: str) -> list[str]:
    """Their paths below `folder`. As for modprobe, only those in modules.dep count, if there is one."""
    lines = (line.partition(":") for line in tree.text(f"{folder}/modules.dep").split("\n"))
    depends = {path: others.split() for path, colon, others in lines if colon}
    if depends:
        # Each line has a module's indirect dependencies too.
        paths = {each for path in filter(_USEFUL.match, depends) for each in (path, *depends[path])}
    else:
        paths = {path.removeprefix(f"{folder}/") for path in tree.walk(folder)}
    return sorted(path for path in paths if MODULE_FILE.fullmatch(path.rpartition("/")[2]))
