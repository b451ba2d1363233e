labels: [team]
budgets:
  - {name: company, limit_usd: 10000, period: month}
  - {name: teams, limit_usd: 500, period: day, per: team}
