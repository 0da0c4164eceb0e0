"""Every route of Headrace's own API."""

from headrace.api import openapi, pipelines, runs
from headrace.api.monitor import page

ROUTES = [*runs.ROUTES, *pipelines.ROUTES, *openapi.ROUTES, *page.ROUTES]
