"""Every route of Headrace's own API."""

from headrace.api import openapi, pipelines, reruns, runs
from headrace.api.monitor import page

ROUTES = [*runs.ROUTES, *reruns.ROUTES, *pipelines.ROUTES, *openapi.ROUTES, *page.ROUTES]
