"""Sherd for PyTorch. Importing it does not initialise MPI."""

from .net import ExportError, export_net, load_net

__all__ = ["ExportError", "export_net", "load_net"]
