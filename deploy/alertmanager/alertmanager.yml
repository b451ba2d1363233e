route:
  receiver: channel
  # One notification for a budget or an agent, however many of its alerts fire.
  group_by: [budget, agent]
  group_wait: 10s
  routes:
    - matchers: ['severity="critical"']
      receiver: pager

inhibit_rules:
  - source_matchers: ['alertname="AgentfuelBudgetFastBurn"']
    target_matchers: ['alertname=~"AgentfuelBudget(SlowBurn|ForecastOverrun)"']
    equal: [budget]

# These deliver nowhere until you give each an integration, such as:
#   webhook_configs: [{url: "https://hooks.example.com/alerts"}]
receivers:
  - name: pager
  - name: channel
