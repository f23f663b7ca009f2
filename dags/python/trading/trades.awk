function roll(sides) { seed = seed * 16807 % 2147483647; return seed % sides }
BEGIN {
    split("ACME BOLT CRUX", symbols)
    for (n = 0; n < 60; n++) {
        symbol = 1 + roll(3)
        printf "%sT%02d:%02d,%s,%.2f,%d\n", day, 9 + n / 8, n % 8 * 7, symbols[symbol],
            symbol * 50 + roll(500) / 100, 10 + roll(990)
    }
}
