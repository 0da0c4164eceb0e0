"""Azure Data Factory's management API, so that scripts written for it keep working."""

from orchestrators.adf.api.routes import ROUTES

__all__ = ["ROUTES"]
