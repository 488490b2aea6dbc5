repo:
  namespace: sherd
