"""Networks from PyTorch and back. Nothing here needs MPI or the C library.

export -> trace -> operations -> graph     a module becomes a description
export, module -> folder                   a description becomes a module, or files
"""

from .export import export_net
from .graph import ExportError
from .module import load_net

__all__ = ["ExportError", "export_net", "load_net"]
