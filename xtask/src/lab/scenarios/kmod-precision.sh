# shellcheck shell=bash
# The module beside nanosleep. `--verbose` shows the table.

compare() {
    insmod "$OUT/kmod/hr_sleep.ko"
    metronome precision --rounds 1 --plots "$OUT" | tee /tmp/table
    awk -F ' *[|] *' '$2 == 100 { median[$3] = $4 }
        END { exit !(100 <= median["hr_sleep"] && median["hr_sleep"] < median["nanosleep with slack"]) }' \
        /tmp/table
}

check "it is more precise than nanosleep with the default slack" compare
