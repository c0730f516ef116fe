"""With this folder on PYTHONPATH, a Python process sees processes as on a Mac."""

import mac_processes

mac_processes.install()
