#!/usr/bin/env node
// The `herdgate` command. It blocks this thread, but Node's own handler of Ctrl-C needs no JavaScript.

import { addon } from './native/addon.js'

process.exitCode = addon.runCommand(['herdgate', ...process.argv.slice(2)])
