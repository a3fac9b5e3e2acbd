"""How an image sets up its kernel, as it is stored beside that kernel in the cache."""

from msgspec import Struct

from lab.targets.modules import ModuleRules
from lab.targets.sysctl import Setting
from lab.targets.target import BootSetting

FILE = "setup.json"


class ImageSetup(Struct, kw_only=True):
    """Paths and origins are those inside the image."""

    cmdline: tuple[str, ...]
    sysctls: tuple[Setting, ...]
    module_rules: ModuleRules
    boot_settings: tuple[BootSetting, ...]
    warnings: tuple[str, ...]
