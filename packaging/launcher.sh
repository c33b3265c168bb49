#!/bin/sh
# Runs @NAME@ from its own virtual environment: the one beside this file, if the tree was moved.
home=${0%/*}/../lib/filterd
[ -d "$home" ] || home='@PREFIX@/lib/filterd'
exec "$home/bin/python" -I "$home/bin/@NAME@" "$@"
