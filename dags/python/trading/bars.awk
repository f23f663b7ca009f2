!($2 in volume) { first[$2] = high[$2] = low[$2] = $3 }
$3 > high[$2] { high[$2] = $3 }
$3 < low[$2] { low[$2] = $3 }
{ last[$2] = $3; volume[$2] += $4; worth[$2] += $3 * $4 }
END {
    for (s in volume)
        printf "%s,%s,%s,%s,%s,%d,%.4f\n", s, first[s], high[s], low[s], last[s], volume[s], worth[s] / volume[s]
}
