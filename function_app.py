"""The Function App.

An exception here would leave the app with no functions at all, so it reads pipeline files and
nothing else: no required setting, no network and no data library.
"""

import azure.durable_functions as df
import azure.functions as func

import activities  # noqa: F401 - importing them is what adds them to the catalog.
import orchestrators
from headrace.adf.library import library
from headrace.adf.triggers import register_with_adf_triggers
from headrace.api import adf, callbacks
from headrace.api.routes import ROUTES
from headrace.api.routing import register_routes
from headrace.engine.authoring import catalog
from headrace.engine.functions.registration import register_engine
from orchestrators.adf.saved import offer_saved_pipelines

app = df.DFApp(http_auth_level=func.AuthLevel.FUNCTION)

pipelines = orchestrators.load_pipelines()
register_routes(app, ROUTES)
register_routes(app, callbacks.ROUTES)
register_routes(app, adf.ROUTES)
register_with_adf_triggers(app, library().project, catalog.pipelines())
offer_saved_pipelines()  # Last, since it makes the catalog read the state store.
register_engine(app, pipelines)
