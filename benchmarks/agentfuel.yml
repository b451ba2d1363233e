budgets:
  - {name: everything, limit_usd: 1000000, period: month, enforce: true}
