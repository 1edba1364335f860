"""How much of the host's memory is free, under each kind of limit."""

import pytest

from dtprobe.shared import memory
from tests.support import write


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 8192),
        ({"proc/self/limits": "Max address space  5000  5000", "proc/self/status": "VmSize: 1 kB"},
         3900),
        ({"proc/self/cgroup": "0::/job/step\n",
          "sys/fs/cgroup/job/step/memory.max": "max\n",
          "sys/fs/cgroup/job/memory.max": "4000\n",
          "sys/fs/cgroup/job/memory.current": "3000\n",
          "sys/fs/cgroup/job/memory.stat": "inactive_file 500\nactive_file 20\n"}, 1520),
        ({"proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/abc\n",
          "sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
          "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
          "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 5\ntotal_active_file 2\n"},
         3007),
        ({"proc/self/cgroup": "0::/job\n",
          "sys/fs/cgroup/job/memory.max": "4000\n",
          "sys/fs/cgroup/job/memory.high": "2500\n",
          "sys/fs/cgroup/job/memory.current": "1000\n",
          "sys/fs/cgroup/job/memory.stat": "inactive_file 0\nactive_file 0\n"}, 1500),
        ({"proc/self/cgroup": "4:cpu,memory:/\n",
          "sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
          "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n"}, 3000),
        ({"proc/self/cgroup": "0::/\n",
          "sys/fs/cgroup/memory.high": "1000\n",
          "sys/fs/cgroup/memory.current": "1200\n"}, 0),
    ],
)  # fmt: skip
def test_free_memory_is_the_least_that_any_limit_leaves(tmp_path, files, free):
    write(tmp_path, {"proc/meminfo": "MemFree: 1 kB\nMemAvailable:   8 kB\n", **files})
    assert memory.free_on_host(76, tmp_path) == free
