"""A client for backends, sync and async. It needs only httpx, and loads none of the server."""

from .clients import AsyncClient, Client
from .results import ApiError, ClientError, Feedback, Pull, Receipt, UnavailableError

__all__ = ["ApiError", "AsyncClient", "Client", "ClientError", "Feedback", "Pull", "Receipt", "UnavailableError"]
