#!/bin/sh
# Starts a handler under AWS's own runtime client, as Lambda's Python runtime would.
cd "$(dirname "$0")" && exec "$PYTHON" -B -m awslambdaric "$_HANDLER"
