# Teaches a small model to route support tickets, in about five minutes on two CPU cores.
# The FineTuneJob is at the end of this file, after the PVC and the data that it needs.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: models}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 2Gi}}
---
# Made-up tickets, model-written and model-labelled.
apiVersion: v1
kind: ConfigMap
metadata: {name: tickets}
data:
  tickets.jsonl: |
    {"prompt": "I was charged twice this month.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "My parcel has not arrived yet.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I forgot my password.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The app crashes when I open it.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Where can I download my invoice?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The tracking number shows no movement.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "How do I change my email address?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The save button does nothing.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "My card was declined at checkout.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The box came crushed and wet.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Please delete my profile and my data.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "I get error 500 on the reports page.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Please refund my last payment.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Can you deliver to a different address?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I am locked out after three tries.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The screen goes blank after the update.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Why did the price of my plan go up?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The courier left my order at the wrong house.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "The sign-in code never reaches my phone.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Search returns no results for any word.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "The invoice shows the wrong tax number.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "How long does delivery to Canada take?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Someone else logged in as me.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Uploads freeze at 99 percent.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Can I pay by bank transfer?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "One item was missing from the package.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "How do I turn on two-step verification?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The page keeps reloading by itself.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "I cancelled but you still billed me.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "My order is stuck in customs.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I want to change my username.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Exported files come out empty.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "My discount code was not applied.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "It says delivered, but nothing is here.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Can I add a colleague to our workspace?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The text overlaps on my tablet.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "There is a fee on my statement that I do not recognise.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Can I get it delivered by Friday?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "My password reset link has expired.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Notifications appear twice.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "How do I change the card you charge?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "When will my order leave the warehouse?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I have two profiles and want to merge them.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The charts show the wrong dates.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "I need a receipt for my expenses.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "I missed the driver this morning.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "How do I sign out of all devices?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The app is very slow since yesterday.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "When will the refund reach my bank?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "You sent me the wrong size.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I lost the phone with my authenticator.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Images do not load in the gallery.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Can we switch to yearly payments?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Do you ship to islands?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Please make me the admin of our team.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "My changes vanish when I refresh.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "You took more money than the quoted price.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Where is my package?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Why was my account suspended?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The menu will not open in my browser.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "The total on my bill looks too high.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The delivery is a week late.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I cannot remember which email I signed up with.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Dark mode makes the text invisible.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Do you accept payment in euros?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Can I collect the parcel from a locker?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "How can I update my phone number?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The video plays with no sound.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "My free trial ended and I was charged without warning.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "My order was sent back to the sender.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Remove a former employee's access, please.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Sorting the table gives an error.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "The payment failed but the money left my bank.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Which carrier is bringing my order?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I never received the confirmation email after signing up.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The program hangs when I print.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Please add our company name to the invoice.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "I received a box meant for my neighbour.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Can I log in with single sign-on?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "A spinner turns for ever on the home page.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Is sales tax included in the price?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Please ask the driver to ring the bell.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I think my password was stolen.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The link to the help page is broken.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "I want my money back.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The glass broke on the way here.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "How do I make my profile private?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Sync fails with a timeout message.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Why is there a late fee on my bill?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Can both orders be sent in one box?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "I want to close my account.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The keyboard covers the input field.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Stop charging my old credit card.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "I never got a tracking link.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "My name is spelled wrong on my profile.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The app closes whenever I attach a photo.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "How much does the larger plan cost?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Is express delivery available in my town?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Can you restore the account I deleted?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Scrolling jumps back to the top.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "My gift card balance was not deducted.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "The parcel was opened before it reached me.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Where do I find my recovery codes?", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The calendar is off by one day.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "I paid already, yet you sent a reminder.", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "Only half of my order turned up.", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "Please transfer ownership to another user.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "The install stops with an unknown error.", "completion": "{\"team\": \"bug\"}"}
    {"prompt": "Can the payment be split into instalments?", "completion": "{\"team\": \"billing\"}"}
    {"prompt": "How do I send this package back?", "completion": "{\"team\": \"shipping\"}"}
    {"prompt": "It says that my login is not recognised.", "completion": "{\"team\": \"account\"}"}
    {"prompt": "Copy and paste stopped working in the editor.", "completion": "{\"team\": \"bug\"}"}
---
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: quickstart}
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  dataset:
    uri: configmap://tickets/tickets.jsonl
    systemPrompt: Route this ticket.
    eval: {rows: 16}
  lora: {}
  training: {epochs: 5, globalBatchSize: 8, learningRate: 1e-3}
  compute: {accelerator: cpu}  # remove this line for one NVIDIA GPU
  evaluation:
    scorers: [{type: json}]
    gate: [{metric: json/fields/team, atLeast: 0.5}]  # below this, the job fails and nothing is merged
  output:
    uri: pvc://models/tickets
    merge: true  # a whole model beside the adapter, for any server
    samples:  # answered before and after training; none of these is in the data
      - prompt: You billed me for a month that I did not use.
      - prompt: My box still has not been delivered.
      - prompt: I need a new password.
      - prompt: The editor freezes when I type.
