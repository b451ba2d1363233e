from langchain_openai import ChatOpenAI

print(ChatOpenAI(model="gpt-4o").invoke("Name a colour.").text)
