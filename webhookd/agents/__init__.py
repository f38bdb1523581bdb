"""What webhookd knows of agents: turns, prompts, cost and the loop guard. Start reading at `steps`.

This file imports nothing, since `webhookd hook` and the plugin inside Hermes pass through it.
"""
