dnl For sendmail.mc, after any other filter. F=T defers mail while filterd is away.
dnl   filterd serve --listen milter://127.0.0.1:10027
INPUT_MAIL_FILTER(`filterd', `S=inet:10027@127.0.0.1, F=T, T=S:1m;R:1m;E:5m')dnl
