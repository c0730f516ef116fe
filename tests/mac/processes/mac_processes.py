"""Makes Moorage, in this Python process on Linux, see processes as a user of a Mac does.

Each module in `CHANGES` is changed as it is imported, so a process imports no more than it would anyway.
`sys.platform` stays as it is, since Python and psutil go by it. Files are no subject of this module.
"""

import os
import sys
import time

FOLDER = os.path.dirname(os.path.abspath(__file__))
SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
DEVELOPER_TOOLS = ("git", "python", "node", "make")
"""A Mac has these outside the system's folders, and shows their environments."""
CLOCK = "MOORAGE_TEST_MAC_CLOCK_SET_BY"
"""A variable: by how many seconds the clock has been set since the boot."""
REUSED_GROUP = "reused-group"
"""A file in an activity's folder, with two ids: its keeper's signals to the first group reach the second."""


def install():
    if any(isinstance(finder, ChangingFinder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, ChangingFinder())
    for name in CHANGES.keys() & sys.modules.keys():
        CHANGES[name](sys.modules[name])
    hide_proc()


class ChangingFinder:
    def find_spec(self, name, path=None, target=None):
        if name not in CHANGES:
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            CHANGES[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


def hide_proc():
    """From Moorage's own code. psutil and the simulated kernel still read it."""

    def refuse(path):
        if not (isinstance(path, str) and f"{path}/".startswith("/proc/")):
            return
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if caller.startswith("mcp_server"):
            raise FileNotFoundError(2, "No such file or directory", path)

    def audit(event, arguments):
        if event in ("open", "os.listdir", "os.scandir"):
            refuse(arguments[0])

    def readlink(path, **options):
        refuse(path)
        return real_readlink(path, **options)

    sys.addaudithook(audit)
    real_readlink = os.readlink  # It raises no audit event.
    os.readlink = readlink


def change_keeper(keeper):
    """Keepers, reapers and drivers run with `-I -S`, so their program itself loads the simulation."""
    real_command_line = keeper.command_line
    loading = f"import sys;sys.path.append({FOLDER!r});import mac_processes;mac_processes.install();"

    def command_line(*arguments, **options):
        words = real_command_line(*arguments, **options)
        place = words.index("-c") + 1
        words[place] = loading + words[place]
        return words

    keeper.command_line = command_line


def change_platforms(platforms):
    real_signal_group = platforms.signal_group

    def signal_group(group, number):
        """A Mac has 99,999 pids, so it soon gives an ended group's id to another."""
        if os.path.exists(REUSED_GROUP):
            with open(REUSED_GROUP) as file:
                ended, other = map(int, file.read().split())
            if group == ended:
                group = other
        return real_signal_group(group, number)

    platforms.HAS_PROC = False
    platforms.signal_group = signal_group


def change_darwin(darwin):
    import mac_kernel

    darwin._system = mac_kernel


def change_psutil(psutil):
    """As `_psosx.py` answers one who is not root."""
    real_environ = psutil.Process.environ
    real_open_files = psutil.Process.open_files
    real_boot_time = psutil.boot_time
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def create_time(process):
        """It is exact on a Mac, and up to a second early on Linux. This is the end of the clock's tick."""
        return booted_at + process._proc.create_time(monotonic=True) + 1 / os.sysconf("SC_CLK_TCK")

    def environ(process):
        """xnu's `sysctl_procargsx` leaves out the environment of a restricted program, and reports no error."""
        variables = real_environ(process)
        folder, name = os.path.split(psutil.Process(process.pid).exe())
        if folder in SYSTEM_FOLDERS and not name.startswith(DEVELOPER_TOOLS):
            return {}
        return variables

    def open_files(process):
        from collections import namedtuple

        open_file = namedtuple("popenfile", "path fd")
        return [open_file(file.path, file.fd) for file in real_open_files(process)]

    def net_connections(kind="inet"):
        raise psutil.AccessDenied(1)

    psutil.Process.create_time = create_time
    psutil.Process.environ = environ
    psutil.Process.open_files = open_files
    psutil.net_connections = net_connections
    psutil.boot_time = lambda: real_boot_time() + float(os.environ.get(CLOCK, 0))


CHANGES = {
    "mcp_server.activities.keeper": change_keeper,
    "mcp_server.activities.keeper.platforms": change_platforms,
    "mcp_server.activities.keeper.darwin": change_darwin,
    "psutil": change_psutil,
}
