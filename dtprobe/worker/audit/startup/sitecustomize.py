"""Python runs this as it starts, in each child of an audited program. See `children.py`.

Any Python may read it, even Python 2. Nothing else may lie in this folder, which is on its path.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [each for each in sys.path if each != _here]

if sys.version_info >= (3, 8):  # noqa: UP036
    # The worker's files become a package, so that their names hide none of the child's.
    _package = sys.modules.setdefault("dtprobe_worker", type(sys)("dtprobe_worker"))
    _package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(_here)))]
    __import__("dtprobe_worker.worker.audit.children").worker.audit.children.start_in_child()

# Now run the user's own file of this name. If there is none, `site` ignores the ImportError.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
