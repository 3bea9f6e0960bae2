#!/bin/sh
# A stand-in for sleep, which returns at once.
