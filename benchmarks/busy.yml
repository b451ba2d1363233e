max_series: 100000
budgets:
  - {name: all, limit_usd: 1000000, period: month, enforce: true}
  - {name: teams, limit_usd: 500, period: day, timezone: Europe/Berlin, per: team}
