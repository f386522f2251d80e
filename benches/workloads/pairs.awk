# Counts the pairs of neighbouring words in a text.
{ for (i = 1; i < NF; i++) if (seen[$i " " $(i + 1)]++ == 0) distinct++ }
END { print distinct }
