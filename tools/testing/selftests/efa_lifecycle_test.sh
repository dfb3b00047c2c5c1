#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# soft_efa's devices and modules come and go, also under traffic.
# timeout: 600

DRIVER=soft_efa exec bash "$(dirname "$0")/lifecycle_test.sh"
